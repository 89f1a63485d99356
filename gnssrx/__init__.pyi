from .analysis.audit import audit as audit
from .analysis.batch import batch as batch
from .analysis.detect import detect as detect
from .analysis.gap import forecast_gap as forecast_gap
from .analysis.study import study as study
from .core.errors import GnssrxError as GnssrxError
from .demonstration import demo as demo
from .ingest.tracks import read_tracks as read_tracks
from .pipeline.acquire import acquire as acquire
from .pipeline.info import info as info
from .pipeline.observables import read_observables as read_observables
from .pipeline.position import position as position
from .pipeline.stream import stream as stream
from .pipeline.track import track as track
from .report.page import write_report as write_report
from .synth.simulate import simulate as simulate

__version__: str
