.PHONY: dist check-dist

dist: ## Build the archives, .deb packages and checksums in dist/
	deploy/dist.sh

check-dist: ## Run the main job from the archive, the .deb and go install, outside the checkout
	deploy/check-dist.sh
