"""Limits on input. Past one of them comes a quick refusal; docs/reference/files.md lists them.

They are round numbers that bound time and memory, or what a few people could be recognised by.
"""

COLUMNS = 5_000
FORMULA_DEPTH = 32
FORMULA_NODES = 20_000
TABLE_ENTRIES = 1_000  # bins or categories in one table of a formula
CLASSES = 100  # distinct values of a target or sensitive column that is not a number
IMAGE_PIXELS = 170_000_000
IMAGE_SIDE = 512  # of the square that an encoder reads
VECTOR_WIDTH = 4_096
COEFFICIENTS = 512
JSON_BYTES = 32_000_000
CONFIG_BYTES = 1_000_000
MODEL_BYTES = 2_000_000_000
UNPACKED_BYTES = 2_000_000_000  # of a workbook, of a column of overlong lists, and of a file packed beyond PACKING
PACKING = 100  # unpacked bytes for each packed one
LINE_CHARACTERS = 4_000_000
SHEET_ROWS = 1_048_575  # of a workbook that is written, below its header
BODY_BYTES = 1_000_000  # of a request to the server
BATCH_PAYLOADS = 10_000
STUDY_IMAGES = 5_000  # on one page
LISTED = 8  # names or rows in one message

SAMPLE_ROWS = 100_000  # of a larger table, `fit` and `audit` take about this many
SAMPLE_PEOPLE = 12_000  # and more where those would be the rows of fewer people

FEWEST_ROWS = 50  # people in a table that can be fitted or audited
FEWEST_SHARING = 20  # people behind any category that a recipe stores
FEWEST_IN_BIN = 10  # people behind any range or single number that a release stores
FEWEST_NAMED = 5  # rows of a group whose name may appear in a report
FEWEST_MEASURED = 20  # audit rows of a group that counts towards the attack AUC
