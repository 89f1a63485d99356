"""Whether, when and how a signal was attacked.

metrics -> epochs -> statistics, listed in catalogue -> classifier -> alarms -> verdict. `session` connects them.
"""

from gnssrx.analysis.detect.monitoring import monitor as monitor
from gnssrx.analysis.detect.run import detect as detect
