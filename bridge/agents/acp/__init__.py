"""The back end for any agent that speaks ACP v1 on its standard streams."""
