"""The operations and flows that languages share. A front end declares its own where its meaning differs."""
