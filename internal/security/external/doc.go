// Package external logs in callers whom somebody else vouches for: the issuer of an OAuth token,
// or the authority that signed a client's certificate.
//
// Such a caller has only what ACLs give its name. It is never an admin, and cannot have
// the name of a user with a password. Its login ends when its token or certificate expires.
package external
