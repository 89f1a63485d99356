"""The templates and style of the page."""
