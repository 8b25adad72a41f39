"""HTTP only: thin routes, problem documents, access and body limits."""
