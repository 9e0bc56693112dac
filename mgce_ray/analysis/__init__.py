"""Answers drawn from fitted models, as tables. The library, the command and the server all call these."""
