"""The look that every plot shares."""

from typing import Any

import matplotlib as mpl

INK, GREY = "#1f2933", "#7b8794"
# Paul Tol's colours for readers with any kind of colour vision.
PALETTE = (
    "#0077bb",
    "#ee7733",
    "#009988",
    "#cc3311",
    "#aa4499",
    "#999933",
    "#332288",
    "#33bbee",
    "#882255",
    "#117733",
    "#ee3377",
    "#ddaa33",
)
DASHES = (0, (4, 2))
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "bnnppl",
    "font.size": 8.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#52606d",
    "ytick.labelcolor": "#52606d",
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "legend.handlelength": 1.2,
}
styled = mpl.rc_context(STYLE)  # a decorator
