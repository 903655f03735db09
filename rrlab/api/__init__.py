"""The calls that join several layers: they give the debugger a language, and a comparison a replay."""
