package external

import (
	"context"
	"crypto/tls"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/security/certs"
	"github.com/oncelog/oncelog/internal/security/oauth"
)

// nameBytesMax is the longest name that an ACL can hold.
const nameBytesMax = 1024

// Logins checks tokens and certificates. The zero value accepts neither.
type Logins struct {
	// Tokens is nil without an issuer.
	Tokens *oauth.Verifier
	// Mapping names the holder of a certificate.
	Mapping certs.Mapping
}

var errNoIssuer = fault.New(fault.Unauthenticated, "this server takes no tokens, since sasl.oauthbearer.jwks.endpoint.url is not set")

// Token returns the caller at host that a bearer token stands for. a counts, logs and slows a refusal.
func (l Logins) Token(ctx context.Context, a *auth.Authenticator, host, token string) (*acl.Principal, error) {
	if l.Tokens == nil {
		return nil, a.Refuse(ctx, host, errNoIssuer)
	}
	name, expires, err := l.Tokens.Verify(ctx, token)
	if err != nil {
		return nil, a.Refuse(ctx, host, err)
	}
	p, err := principal(a, "token", host, name, expires)
	return p, a.Refuse(ctx, host, err)
}

// Certificate returns the caller at host that a connection's verified certificate stands for, or nil if
// there is none. An error is not yet a refusal, since the client may still log in another way.
func (l Logins) Certificate(a *auth.Authenticator, host string, state *tls.ConnectionState) (*acl.Principal, error) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return nil, nil
	}
	chain := state.VerifiedChains[0]
	subject, err := certs.Subject(chain[0])
	name := ""
	if err == nil {
		name, err = l.Mapping.Apply(subject)
	}
	if err != nil {
		return nil, fault.New(fault.Unauthenticated, "the certificate %.300q cannot log in: %v", subject, err)
	}
	expires := chain[0].NotAfter
	for _, cert := range chain[1:] {
		if cert.NotAfter.Before(expires) {
			expires = cert.NotAfter
		}
	}
	return principal(a, "certificate", host, name, expires)
}

func principal(a *auth.Authenticator, proof, host, name string, expires time.Time) (*acl.Principal, error) {
	left := time.Until(expires)
	switch {
	case left <= 0:
		return nil, fault.New(fault.Unauthenticated, "the %s has expired, by this server's clock", proof)
	case name == "" || name == acl.Everyone || len(name) > nameBytesMax || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return nil, fault.New(fault.Unauthenticated, "the %s names no user: a name has 1 to %d bytes and no control characters, and is not *", proof, nameBytesMax)
	case a.HasUser(name):
		return nil, fault.New(fault.Unauthenticated, "the %s names %s, which is a user with a password here; use another name, or delete that user", proof, name)
	}
	// Counting from now puts the end on the monotonic clock, which timers follow.
	return &acl.Principal{User: name, Host: host, External: true, Expires: time.Now().Add(left)}, nil
}
