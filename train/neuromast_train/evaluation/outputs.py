"""The names of the files that an evaluation writes."""

REPORT = "report.html"
RESULTS = "results.csv"
BY_RECORDING = "results_by_recording.csv"
OWN_RESULTS = "own_velocity.csv"
FIGURES = (
    "error_maps",
    "error_by_distance",
    "error_distribution",
    "ellipse_coverage",
    "own_velocity",
)
FIGURE_SUFFIXES = (".pdf", ".png")
FILES = (
    REPORT,
    RESULTS,
    BY_RECORDING,
    OWN_RESULTS,
    *(f + s for f in FIGURES for s in FIGURE_SUFFIXES),
)
