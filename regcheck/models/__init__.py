"""From a formula and a frame to arrays, and the scikit-learn estimators."""
