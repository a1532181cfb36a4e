package oauthtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// The issuer and the audience of every token, unless a test changes them.
const (
	Name     = "https://issuer.test"
	Audience = "oncelog"
)

// Issuer signs tokens, and is the HTTP handler for its keys.
type Issuer struct {
	t   testing.TB
	key atomic.Pointer[jose.JSONWebKey]
}

// NewIssuer returns one with a new key.
func NewIssuer(t testing.TB) *Issuer {
	i := &Issuer{t: t}
	i.Rotate()
	return i
}

// Rotate replaces the key.
func (i *Issuer) Rotate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	i.check(err)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(jose.ES256), Use: "sig"})
}

// Key returns the private key.
func (i *Issuer) Key() *jose.JSONWebKey { return i.key.Load() }

// Claims returns those of a valid token, with changes. A nil value leaves its claim out.
func Claims(subject string, life time.Duration, changes map[string]any) map[string]any {
	now := time.Now()
	claims := map[string]any{"iss": Name, "aud": Audience, "sub": subject, "iat": now.Unix(), "exp": now.Add(life).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return claims
}

// Token returns a valid token. Its life is rounded down to a whole second of the clock.
func (i *Issuer) Token(subject string, life time.Duration) string {
	return i.Sign(jose.SigningKey{Algorithm: jose.ES256, Key: i.Key()}, Claims(subject, life, nil))
}

// Sign returns a token with any claims and key.
func (i *Issuer) Sign(key jose.SigningKey, claims map[string]any) string {
	signer, err := jose.NewSigner(key, nil)
	i.check(err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	i.check(err)
	return token
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{i.Key().Public()}}) // It fails only if the client has gone.
}

// Serve offers the keys on loopback until the test ends, and returns the settings of a server that trusts them.
func (i *Issuer) Serve() map[string]string {
	web := httptest.NewServer(i)
	i.t.Cleanup(web.Close)
	return map[string]string{
		"sasl.oauthbearer.jwks.endpoint.url": web.URL, "sasl.oauthbearer.expected.issuer": Name, "sasl.oauthbearer.expected.audience": Audience,
	}
}

func (i *Issuer) check(err error) {
	if err != nil {
		i.t.Helper()
		i.t.Fatal(err)
	}
}
