"""The smallest whole detector: it names the first call that returns an infinity."""
