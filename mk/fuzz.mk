.PHONY: fuzz
fuzz: ## Run each fuzz target for FUZZ=10m; ONLY=REGEXP picks some
	test/fuzz.sh
