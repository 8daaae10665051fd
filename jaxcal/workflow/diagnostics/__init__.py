"""The findings that every study gets, whatever its strategy: on the parameters, the residuals and the runs."""
