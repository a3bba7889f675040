"""The mail door: SpamAssassin's spamd protocol, for spamc, Exim and the milters."""
