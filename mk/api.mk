# The generated code under api/ is committed, so only a change to a .proto file needs these tools.
PROTO_TOOLS := $(CURDIR)/.cache/tools
BUF_VERSION := v1.75.0

.PHONY: proto
proto: ## Check api/**/*.proto and generate their Go code
	GOBIN=$(PROTO_TOOLS) go install github.com/bufbuild/buf/cmd/buf@$(BUF_VERSION)
	GOBIN=$(PROTO_TOOLS) go install google.golang.org/protobuf/cmd/protoc-gen-go connectrpc.com/connect/cmd/protoc-gen-connect-go
	cd api && export PATH="$(PROTO_TOOLS):$$PATH" && buf lint && buf generate
