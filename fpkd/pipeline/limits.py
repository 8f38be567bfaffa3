"""The most that fpkd takes in. Each is far above what corpora hold, and keeps a mistake from using up a machine."""

from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Cause

MAX_TEXT_FILE_BYTES = 256 * 10**6
MAX_XML_BYTES = 256 * 10**6  # of a workbook, unpacked
MAX_WORKBOOK_PARTS = 10_000
MAX_ANNOTATION_BYTES = 64 * 10**6  # an hour's turns, words and phones take about 10 MB
MAX_TABLE_LINES = 2_000_000  # Excel may save all of a sheet's 1,048,576 rows, though they are empty
MAX_TABLE_CELLS = 50_000_000
MAX_TEXT_CHARACTERS = 50_000  # about twice what is said in the longest turn
MAX_IMPORTED_BYTES = 8 * 10**9  # of one modality's arrays, which are read into memory

MAX_TURN_SECONDS = 30 * 60  # MELD's longest clip has 305
MAX_FRAME_PIXELS = 8192 * 4608  # 8K video has 7680 x 4320
SAMPLE_RATES = range(1_000, 768_001)  # Hz
MAX_GAP_SECONDS = 12 * 3600  # of silence in all, where a sound track's time stamps jump


class TooMuchSilenceError(FpkdError):
    """A sound track's gaps add up to more than MAX_GAP_SECONDS."""


def too_long(seconds: float) -> Absent | None:
    if seconds > MAX_TURN_SECONDS:
        return Absent(Cause.TOO_LARGE, f"the turn is longer than {MAX_TURN_SECONDS // 60} minutes")
    return None
