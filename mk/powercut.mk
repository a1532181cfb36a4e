.PHONY: powercut powercut-shortcuts
powercut: ## Cut the power under a whole node for many seeds (SEEDS=100)
	ONCELOG_POWERCUT_SEEDS=$(or $(SEEDS),100) go test -timeout 60m ./test/powercut

powercut-shortcuts: ## Show that the power cuts lose data without each sync and safeguard of staged batches
	ONCELOG_POWERCUT_SHORTCUTS=1 go test -v -count=1 -timeout 0 -run TestEachShortcutIsCaught ./test/powercut
