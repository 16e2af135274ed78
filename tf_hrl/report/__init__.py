"""Reports: one HTML page and its PNG figures, for one run or several."""
