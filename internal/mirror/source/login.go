package source

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/mirror/clientconfig"
)

func mechanismOf(l *clientconfig.Login) sasl.Mechanism {
	salted := scram.Auth{User: l.User, Pass: l.Password, IsToken: l.Delegated}
	switch l.Mechanism {
	case clientconfig.Scram256:
		return salted.AsSha256Mechanism()
	case clientconfig.Scram512:
		return salted.AsSha512Mechanism()
	case clientconfig.OAuthBearer:
		return oauth.Oauth(tokens(l))
	}
	return plain.Auth{User: l.User, Pass: l.Password}.AsMechanism()
}

// tokens fetches tokens with the client's credentials, and uses each until shortly before it expires.
func tokens(l *clientconfig.Login) func(context.Context) (oauth.Auth, error) {
	issuer := &clientcredentials.Config{ClientID: l.User, ClientSecret: l.Password, TokenURL: l.TokenURL, Scopes: strings.Fields(l.Scope)}
	if l.Audience != "" {
		issuer.EndpointParams = url.Values{"audience": {l.Audience}}
	}
	web := &http.Client{
		Timeout:   10 * time.Second,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: l.TokenRoots}, DisableKeepAlives: true},
		// A redirect would hand the secret to an address that nobody named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var kept atomic.Pointer[oauth2.Token]
	return func(ctx context.Context) (oauth.Auth, error) {
		token := kept.Load()
		if !token.Valid() || token.Expiry.IsZero() {
			var err error
			if token, err = issuer.Token(context.WithValue(ctx, oauth2.HTTPClient, web)); err != nil {
				return oauth.Auth{}, tokenFailure(err)
			}
			kept.Store(token)
		}
		return oauth.Auth{Token: token.AccessToken, Extensions: l.Extensions}, nil
	}
}

// tokenFailure leaves out the URL and the reply's body, either of which may hold a secret.
func tokenFailure(err error) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		code := fault.SourceRefused
		if refusal.Response.StatusCode >= http.StatusTooManyRequests {
			code = fault.SourceUnavailable
		}
		return fault.New(code, "the token endpoint answered with status %d; check its URL, and the client's ID, secret and scope", refusal.Response.StatusCode)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fault.New(fault.SourceUnavailable, "cannot reach the token endpoint: %v", failure.Err)
	}
	return fault.New(fault.SourceRefused, "the token endpoint's answer holds no access token")
}
