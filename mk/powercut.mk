.PHONY: powercut
powercut: ## Cut the power under a whole node for many seeds (SEEDS=100)
	ONCELOG_POWERCUT_SEEDS=$(or $(SEEDS),100) go test -timeout 60m ./test/powercut
