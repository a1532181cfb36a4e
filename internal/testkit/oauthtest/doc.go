// Package oauthtest is an OAuth issuer for tests.
package oauthtest
