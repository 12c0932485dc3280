"""Every method through every interface on three problems, beside the fastest peer that does the same job."""
