// Package oauth checks OAuth bearer tokens, which are signed JWTs, against their issuer's public keys.
//
// Keys come only from the configured address, never from one that a token names. The last good set
// serves for as long as the issuer fails. No error or log line holds any part of a token.
package oauth
