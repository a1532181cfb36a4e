.PHONY: test-cursors-long
test-cursors-long: ## Race cursors against trims and power cuts, with many seeds
	ONCELOG_CURSOR_SEEDS=300 go test -timeout 30m -run TestTrimsNeverTakeUnacknowledgedRecords ./internal/broker

.PHONY: console-test console-shots console-types
console-test: ## Drive the web console in headless Chromium
	cd test/compat && go test -count=1 -run TestConsole .

console-shots: ## Photograph every page of the console into dist/console, and renew docs/console.png
	CONSOLE_SHOTS=$(CURDIR)/dist/console $(MAKE) console-test
	cp dist/console/readme.png docs/console.png

console-types: ## Check the console's JSDoc types and run ESLint; needs Node.js
	.ci/lint-js
