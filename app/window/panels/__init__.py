"""Panels edit the view and post requests to the worker. They touch no model or texture."""
