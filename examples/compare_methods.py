"""Compare two approximations with NUTS on a curve with a gap in its data, and write report.html.

The bands in the report show whether each method follows the curve, and keeps the doubt in the gap and beyond the ends.
"""

import numpy as np

import bnnppl as bp

rng = np.random.default_rng(0)
x = rng.uniform(0.7, 2.5, (120, 1)) * rng.choice([-1, 1], (120, 1))
y = np.sin(2 * x[:, 0]) + 0.3 * x[:, 0] + rng.normal(0, 0.2, 120)

comparison = bp.compare(bp.nn.mlp(hidden=(30,)), x, y, methods=["sghmc", "mean-field"])
print(comparison)
comparison.to_html("report.html")
