"""The conditioning stage that acquisition and tracking read from: monitoring, mitigation and prefix sums."""
