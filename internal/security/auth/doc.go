// Package auth decides who a caller is. Package acl decides what they may do.
//
// A password is kept only as SCRAM's salted keys, which also check it for PLAIN and HTTP.
// Every way of logging in passes one Authenticator, which slows failures and answers alike for a
// wrong password and an unknown user. No error or log line holds a password.
//
// Authenticator.mu is a leaf lock, and is never held while a password is hashed.
package auth
