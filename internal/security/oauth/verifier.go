package oauth

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// TokenBytesMax bounds a token.
const TokenBytesMax = 32 << 10

// algorithms leaves out "none", and HMAC, whose key would be the issuer's public one.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Config says whose tokens are accepted.
type Config struct {
	// KeysURL is the address of the issuer's JSON Web Key Set.
	KeysURL string
	// RefreshEvery is how often the keys are fetched when no token calls for it.
	RefreshEvery time.Duration
	// Issuer must be a token's "iss", and one of Audiences must be in its "aud".
	Issuer    string
	Audiences []string
	// NameClaim is the claim that names the user.
	NameClaim string
	// ClockSkew is how far ahead of this node's clock a token may begin. It does not lengthen a token's life.
	ClockSkew time.Duration
	// Transport fetches the keys. Nil is net/http's default.
	Transport http.RoundTripper
}

// Verifier checks tokens. Its methods may run concurrently.
type Verifier struct {
	cfg  Config
	keys *keySource
}

// Open checks cfg, and follows the issuer's keys until Close.
func Open(cfg Config, log *slog.Logger) (*Verifier, error) {
	if cfg.KeysURL == "" || cfg.Issuer == "" || len(cfg.Audiences) == 0 || cfg.NameClaim == "" {
		return nil, fault.New(fault.InvalidSetting, "OAuth needs all of sasl.oauthbearer.jwks.endpoint.url, sasl.oauthbearer.expected.issuer, "+
			"sasl.oauthbearer.expected.audience and sasl.oauthbearer.sub.claim.name, so that a token meant for another service cannot log in here")
	}
	keys, err := openKeys(cfg.KeysURL, cfg.RefreshEvery, cfg.Transport, log)
	if err != nil {
		return nil, fault.New(fault.InvalidSetting, "cannot use sasl.oauthbearer.jwks.endpoint.url: %v", err)
	}
	return &Verifier{cfg: cfg, keys: keys}, nil
}

// Close stops fetching keys.
func (v *Verifier) Close() { v.keys.close() }

// Failing reports whether the last fetch of the keys failed.
func (v *Verifier) Failing() bool { return v.keys.now.Load().failed }

func refusal(format string, args ...any) error {
	return fault.New(fault.Unauthenticated, "the token "+format, args...)
}

// Verify returns the user that a token names, and when it expires. If no known key fits, it waits for
// the keys to be fetched again. The error is retriable if the issuer did not answer.
func (v *Verifier) Verify(ctx context.Context, token string) (name string, expires time.Time, err error) {
	if len(token) > TokenBytesMax {
		return "", expires, refusal("has %d bytes, and may have %d", len(token), TokenBytesMax)
	}
	// The library's own errors are dropped, since they may quote the token.
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil {
		return "", expires, refusal("is not a JWT signed with RSA, ECDSA or Ed25519")
	}
	key := signer(parsed, v.keys.now.Load())
	if key == nil {
		set := v.keys.refresh(ctx)
		if key = signer(parsed, set); key == nil && set.failed {
			return "", expires, fault.New(fault.Timeout, "no known key signed the token, and the issuer's keys cannot be fetched")
		} else if key == nil {
			return "", expires, refusal("is not signed by any of the issuer's keys")
		}
	}
	var claims jwt.Claims
	var all map[string]any
	if parsed.UnsafeClaimsWithoutVerification(&claims, &all) != nil { // signer has verified these bytes.
		return "", expires, refusal("has malformed claims")
	}
	if name, _ = all[v.cfg.NameClaim].(string); name == "" {
		return "", expires, refusal("has no text in its %q claim, which names the user", v.cfg.NameClaim)
	}
	if err := v.checkClaims(&claims); err != nil {
		return "", expires, err
	}
	return name, claims.Expiry.Time(), nil
}

// signer returns the key that signed a token, or nil.
func signer(token *jwt.JSONWebToken, set *keySet) *jose.JSONWebKey {
	header := &token.Headers[0]
	for i := range set.keys {
		key := &set.keys[i]
		fits := (header.KeyID == "" || header.KeyID == key.KeyID) && (key.Algorithm == "" || key.Algorithm == header.Algorithm)
		if fits && token.Claims(key.Key) == nil {
			return key
		}
	}
	return nil
}

func (v *Verifier) checkClaims(claims *jwt.Claims) error {
	switch now := time.Now(); {
	case claims.Issuer != v.cfg.Issuer:
		return refusal("has an issuer other than sasl.oauthbearer.expected.issuer")
	case !slices.ContainsFunc(v.cfg.Audiences, claims.Audience.Contains):
		return refusal("is not for an audience in sasl.oauthbearer.expected.audience")
	case claims.Expiry == nil:
		return refusal("does not say when it expires")
	case !now.Before(claims.Expiry.Time()):
		return refusal("has expired, by this server's clock")
	case claims.NotBefore.Time().After(now.Add(v.cfg.ClockSkew)):
		return refusal("is not valid yet, by this server's clock")
	}
	return nil
}
