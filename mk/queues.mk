.PHONY: test-queues-long
test-queues-long: ## Hold a million waiting, dead and blocked jobs, and check queues against their model with many seeds
	ONCELOG_QUEUE_FULL=1 go test -timeout 30m ./internal/machine/queue
