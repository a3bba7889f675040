"""The long form of the fault suite."""

import argparse
import math
import random
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from bayestream.config.servers import Servers
from bayestream_workers.local.servers import HOST, Kafka, free_port
from faults.chaos import QUICK_FAULTS, SLOW_FAULTS, Chaos, FailoverChaos, breakable_redis
from faults.workloads import Beliefs, Crime, Everything, Fading, Spam, Urn
from support.servers import SHORT_TIMEOUTS, Sentinels, started

# Each workload's share of the faults and the records.
SHARES = {Everything: 0.45, Fading: 0.1, Spam: 0.1, Crime: 0.15, Urn: 0.075, Beliefs: 0.075}
FAILOVER_SHARE = 0.05
QUICK_ODDS = (5, 5, 5, 2, 1, 1)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--records", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
chance, survived, total = random.Random(options.seed), Counter(), 0

with TemporaryDirectory() as scratch, ExitStack() as stack:
    kafka, redis = (
        started(stack, Kafka(Path(scratch, "kafka"), free_port())),
        started(stack, breakable_redis(Path(scratch))),
    )
    servers = Servers(kafka=f"{HOST}:{kafka.port}", **SHORT_TIMEOUTS)
    sentinels = Sentinels(stack, Path(scratch))
    for workload, share in [*SHARES.items(), (None, FAILOVER_SHARE)]:
        count, records = math.ceil(options.faults * share), round(options.records * share)
        run = Path(scratch), workload or Everything, options.seed, records / count / 3
        if workload:
            faults = [*SLOW_FAULTS * (count // 60), *chance.sample(SLOW_FAULTS, min(count, 5))]
            faults += chance.choices(QUICK_FAULTS, QUICK_ODDS, k=count - len(faults))
            chaos = Chaos(servers, kafka, redis, *run)
        else:
            faults, chaos = (["fail_over", "kill"] * count)[:count], FailoverChaos(servers, sentinels, *run)
        chance.shuffle(faults)
        try:
            events, labels = chaos.run(
                faults, records, lambda fault, seconds: print(f"  {fault}: {seconds:.1f} s", flush=True)
            )
        except BaseException:
            print(chaos.service.log.read_text()[-5000:])
            raise
        name = type(chaos.workload).__name__
        print(f"{name}: {len(faults)} faults, {events:,} records, {labels:,} late labels: exact", flush=True)
        if workload:
            chaos.service.redis.flushall()
        survived.update(faults)
        total += events
print(f"{survived.total()} faults over {total:,} records, nothing lost or doubled: {dict(survived)}")
