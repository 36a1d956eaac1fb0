"""All that knows the Kubernetes API server."""
