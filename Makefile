# `make help` lists the targets. Each area keeps its own in mk/.
.DEFAULT_GOAL := build
.PHONY: build test lint ci dev help

build: ## Build ./oncelog
	CGO_ENABLED=0 go build -trimpath -o oncelog ./cmd/oncelog

test: ## Run the tests that need only Go
	go test ./...

lint: ## Run go vet and golangci-lint on every module
	.ci/lint

ci: ## Run all that CI runs
	.ci/run

dev: build ## Run a three-node cluster on loopback, with demo data
	./oncelog dev --nodes 3 --demo

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 18

include $(wildcard mk/*.mk)
