"""This is oprig's pytest plugin.

pytest loads it for every run. So it stands beside `oprig` rather than inside it, and imports
`oprig`, with pydantic and httpx, only once a test asks for something.
"""
