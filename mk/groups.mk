.PHONY: test-cursors-long
test-cursors-long: ## Race cursors against trims and power cuts, with many seeds
	ONCELOG_CURSOR_SEEDS=300 go test -timeout 30m -run TestTrimsNeverTakeUnacknowledgedRecords ./internal/broker
