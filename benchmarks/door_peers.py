"""The servers that the HTTP door is measured against: `python door_peers.py river|empty PORT [REPORTS]`."""

import sys

import data
from bayestream_workers.local.servers import HOST


def river(port, reports):
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from river.naive_bayes import MultinomialNB

    def features(row):
        return {f"d{row['PdDistrict']}": 1, f"h{row['Dates'][11:13]}": 1, f"a{row['Address']}": 1}

    app, model = FastAPI(), MultinomialNB()
    for row in data.crime_rows(reports):
        model.learn_one(features(row), row["Category"])

    @app.post("/predict")
    async def predict(row: dict):
        top = sorted(model.predict_proba_one(features(row)).items(), key=lambda item: -item[1])[:5]
        return JSONResponse({"prediction": top[0][0], "posterior": dict(top)})

    uvicorn.run(app, host=HOST, port=port, log_level="critical", access_log=False)


def empty(port):
    from starlette.routing import Route

    from bayestream_workers.web import server
    from bayestream_workers.web.guard import Rules

    async def predict(request):
        await request.body()
        return server.json_response({})

    server.serve([Route("/predict", predict, methods=["POST"])], server.listen(HOST, port, ""), Rules(None, False))


if __name__ == "__main__":
    {"river": river, "empty": empty}[sys.argv[1]](*map(int, sys.argv[2:]))
