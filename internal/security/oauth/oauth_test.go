package oauth

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/testkit/oauthtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a verifier whose requests reach a handler without a network.
type rig struct {
	*Verifier
	t       *testing.T
	issuer  *oauthtest.Issuer
	fetches atomic.Int32
	instead atomic.Pointer[http.HandlerFunc] // answers in the issuer's place
}

func config(address string) Config {
	return Config{
		KeysURL: address, RefreshEvery: time.Hour, Issuer: oauthtest.Name, Audiences: []string{"other", oauthtest.Audience},
		NameClaim: "sub", ClockSkew: 30 * time.Second,
	}
}

func newRig(t *testing.T, instead http.HandlerFunc) *rig {
	r := &rig{t: t, issuer: oauthtest.NewIssuer(t)}
	r.answer(instead)
	cfg := config("https://issuer.test/keys")
	cfg.Transport = r
	r.Verifier = must(Open(cfg, slog.New(slog.DiscardHandler)))
	t.Cleanup(r.Close)
	synctest.Wait()
	return r
}

func (r *rig) answer(instead http.HandlerFunc) {
	if instead == nil {
		instead = r.issuer.ServeHTTP
	}
	r.instead.Store(&instead)
}

func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	if r.fetches.Add(1); req.URL.String() != r.keysURL() {
		r.t.Errorf("it fetched %s", req.URL)
	}
	w := httptest.NewRecorder()
	(*r.instead.Load())(w, req)
	return w.Result(), req.Context().Err()
}

func (r *rig) keysURL() string { return "https://issuer.test/keys" }

// expect checks that a token names ann, or with a complaint that it is refused so.
func (r *rig) expect(what, token, complaint string) {
	r.t.Helper()
	name, _, err := r.Verify(r.t.Context(), token)
	if complaint == "" && (err != nil || name != "ann") || complaint != "" && (name != "" || !strings.Contains(fmt.Sprint(err), complaint)) {
		r.t.Errorf("%s: got %q and %v, want the complaint %q", what, name, err, complaint)
	}
}

func TestOnlyTheIssuersTokensForThisAudienceAndTimePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		key, now := r.issuer.Key(), time.Now().Unix()
		for _, c := range []struct {
			claim     string
			value     any
			complaint string
		}{
			{"aud", []string{"x", oauthtest.Audience}, ""}, {"aud", "x", "audience"}, {"aud", nil, "audience"},
			{"iss", oauthtest.Name + "/", "issuer"}, {"iss", nil, "issuer"},
			{"exp", now + 1, ""}, {"exp", now, "expired"}, {"exp", nil, "when it expires"}, {"exp", "soon", "malformed"},
			{"nbf", now + 30, ""}, {"nbf", now + 31, "not valid yet"},
			{"sub", nil, "names the user"}, {"sub", "", "names the user"},
			{"padding", strings.Repeat("x", TokenBytesMax), "may have 32768"},
		} {
			claims := oauthtest.Claims("ann", time.Hour, map[string]any{c.claim: c.value})
			r.expect(fmt.Sprintf("%s=%.40v", c.claim, c.value), r.issuer.Sign(jose.SigningKey{Algorithm: jose.ES256, Key: key}, claims), c.complaint)
		}

		claims, encode := oauthtest.Claims("ann", time.Hour, nil), base64.RawURLEncoding.EncodeToString
		parts := strings.Split(r.issuer.Token("bob", time.Hour), ".")
		payload := encode(must(json.Marshal(claims)))
		r.expect("no key ID", r.issuer.Sign(jose.SigningKey{Algorithm: jose.ES256, Key: key.Key}, claims), "")
		r.expect("changed claims", parts[0]+"."+payload+"."+parts[2], "not signed by")
		r.expect("no signature", encode([]byte(`{"alg":"none"}`))+"."+payload+".", "not a JWT")
		public := jose.JSONWebKey{Key: must(x509.MarshalPKIXPublicKey(key.Public().Key)), KeyID: key.KeyID}
		r.expect("HMAC with the public key", r.issuer.Sign(jose.SigningKey{Algorithm: jose.HS256, Key: public}, claims), "not a JWT")
		options := (&jose.SignerOptions{EmbedJWK: true}).WithHeader("jku", "https://elsewhere.test/keys")
		stranger := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: oauthtest.NewIssuer(t).Key().Key}, options))
		r.expect("its own key", must(must(stranger.Sign(must(json.Marshal(claims)))).CompactSerialize()), "not signed by")
	})
}

func TestKeysFollowTheIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		first := r.issuer.Token("ann", 9*time.Hour)
		r.issuer.Rotate()
		second := r.issuer.Token("ann", 9*time.Hour)
		r.expect("a new key", second, "")
		r.expect("the key that it replaced", first, "not signed by")
		r.issuer.Rotate()
		time.Sleep(time.Hour + time.Second)
		r.expect("a key withdrawn an hour ago", second, "not signed by")

		before := r.fetches.Load()
		var crowd sync.WaitGroup
		for range 100 {
			time.Sleep(fetchPause / 20)
			crowd.Go(func() { r.expect("one of a crowd", first, "not signed by") })
		}
		crowd.Wait()
		if n := r.fetches.Load() - before; n > 6 {
			t.Errorf("100 bad tokens in five pauses made %d fetches", n)
		}
	})
}

func TestKnownKeysOutlastAFailingIssuer(t *testing.T) {
	text := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(body)) }
	}
	for name, failure := range map[string]http.HandlerFunc{
		"error":    http.NotFound,
		"redirect": http.RedirectHandler("https://elsewhere.test/keys", http.StatusFound).ServeHTTP,
		"silence":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"a page":   text("<html>"),
		"no keys":  text(`{"keys":[]}`),
		"too much": text(strings.Repeat(" ", keySetBytesMax+1)),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, nil)
				known := r.issuer.Token("ann", 9*time.Hour)
				r.answer(failure)
				time.Sleep(time.Hour + time.Minute)
				began := time.Now()
				if r.expect("a known key", known, ""); time.Since(began) > 0 || !r.Failing() {
					t.Errorf("it waited %v, and Failing is %v", time.Since(began), r.Failing())
				}
				r.issuer.Rotate()
				unknown := r.issuer.Token("ann", time.Hour)
				if _, _, err := r.Verify(t.Context(), unknown); !fault.Retriable(err) {
					t.Errorf("an unknown key gives %v, which is not worth retrying", err)
				}
				r.answer(nil)
				time.Sleep(fetchTimeout)
				r.expect("after the outage", unknown, "")
			})
		})
	}
}

func TestItStartsWhileTheIssuerIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, http.NotFound)
		r.answer(nil)
		r.expect("once it is up", r.issuer.Token("ann", time.Hour), "")
	})
}

func TestKeysComeOnlyFromASafeAddress(t *testing.T) {
	for address, safe := range map[string]bool{
		"https://issuer.test/keys": true, "http://127.0.0.1:1/keys": true, "http://[::1]/": true, "http://localhost/": true, "file:///keys.json": true,
		"http://issuer.test/keys": false, "http://localhost.issuer.test/": false, "https://ann:secret@issuer.test/": false,
		"file://host/keys.json": false, "keys.json": false, "ftp://localhost/": false, "https:///keys": false,
	} {
		if _, err := parseAddress(address); (err == nil) != safe {
			t.Errorf("%s gives %v", address, err)
		}
	}
}

func TestAFileGivesOnlyItsStrongPublicSigningKeys(t *testing.T) {
	issuer, strong := oauthtest.NewIssuer(t), must(rsa.GenerateKey(rand.Reader, rsaBitsMin))
	path := filepath.Join(t.TempDir(), "keys.json")
	if _, err := Open(config("file://"+path), nil); err == nil {
		t.Fatal("it opened without the file")
	}
	keys := []any{
		map[string]string{"kty": "future"}, jose.JSONWebKey{Key: []byte("a shared secret")}, issuer.Key(),
		jose.JSONWebKey{Key: &must(rsa.GenerateKey(rand.Reader, 1024)).PublicKey}, jose.JSONWebKey{Key: &strong.PublicKey, Use: "enc"},
		jose.JSONWebKey{Key: &strong.PublicKey},
	}
	if err := os.WriteFile(path, must(json.Marshal(map[string]any{"keys": keys})), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg := config("file://" + path)
	cfg.NameClaim = "client_id"
	r := &rig{t: t, Verifier: must(Open(cfg, slog.New(slog.DiscardHandler)))}
	defer r.Close()
	if n := len(r.keys.now.Load().keys); n != 1 {
		t.Errorf("it took %d keys", n)
	}
	claims := oauthtest.Claims("1234", time.Hour, map[string]any{"client_id": "ann"})
	r.expect("RS256", issuer.Sign(jose.SigningKey{Algorithm: jose.RS256, Key: strong}, claims), "")
}

func FuzzParseSASL(f *testing.F) {
	for message, want := range map[string]string{
		"n,,\x01auth=Bearer t.o.k\x01\x01":                         "t.o.k ",
		"n,a=a=2Cb=3D,\x01host=h\x01auth=bearer  t\x01x=y\x01\x01": "t a,b=",
		"n,,\x01auth=Basic t\x01\x01":                              " ", "n,\x01auth=Bearer t\x01\x01": " ", "n,,\x01auth=Bearer t\x01": " ",
		"p=tls-unique,,\x01auth=Bearer t\x01\x01": " ", "n,ann,\x01auth=Bearer t\x01\x01": " ", "\x01": " ",
	} {
		if token, actAs, err := ParseSASL(message); token+" "+actAs != want || (err != nil) != (want == " ") {
			f.Errorf("%q gives %q, %q and %v", message, token, actAs, err)
		}
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message string) {
		token, _, err := ParseSASL(message)
		if err == nil && (!strings.Contains(message, token+"\x01") || strings.Contains(token, "\x01")) {
			t.Fatalf("it found the token %q", token)
		}
	})
}
