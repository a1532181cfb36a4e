// Package apitest describes the API, for tests that must cover all of it.
package apitest
