package oauth

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/oncelog/oncelog/internal/base/retry"
)

const (
	keySetBytesMax = 1 << 20
	keysMax        = 256
	rsaBitsMin     = 2048
	fetchTimeout   = 10 * time.Second
	// fetchPause is the least time between fetches, so that strangers' tokens cannot flood the issuer.
	fetchPause = 2 * time.Second
	// retryEvery is how soon a failed fetch is tried again when no token asks for it.
	retryEvery = 10 * time.Second
)

// keySet is the outcome of a fetch. After a failure it has the keys of the last success.
type keySet struct {
	keys   []jose.JSONWebKey
	failed bool
}

// keySource keeps an issuer's keys fresh.
type keySource struct {
	address *url.URL
	client  *http.Client
	log     *slog.Logger
	now     atomic.Pointer[keySet]
	wanted  chan struct{} // asks for a fetch ahead of time
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	fetched chan struct{} // closed once the next fetch to begin has ended
}

// parseAddress accepts only addresses at which nobody on the network could swap the keys.
func parseAddress(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil:
		return nil, errors.New("it is not a URL")
	case u.User != nil:
		return nil, errors.New("it cannot hold a user or a password")
	case u.Scheme == "file" && u.Host == "" && u.Path != "",
		u.Scheme == "https" && u.Hostname() != "",
		u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()):
		return u, nil
	}
	return nil, errors.New("it must be https://HOST/PATH, file:///PATH, or http on loopback")
}

// openKeys starts following the keys at an address. A file must be readable at once. An issuer
// need not answer, since its outage must not keep a node from starting.
func openKeys(address string, every time.Duration, transport http.RoundTripper, log *slog.Logger) (*keySource, error) {
	u, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	s := &keySource{address: u, log: log, wanted: make(chan struct{}, 1), stopped: make(chan struct{}), fetched: make(chan struct{})}
	s.client = &http.Client{
		Transport: transport, Timeout: fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	first := new(keySet)
	if u.Scheme == "file" {
		if first.keys, err = s.fetch(context.Background()); err != nil {
			return nil, err
		}
	}
	s.now.Store(first)
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.follow(ctx, every)
	return s, nil
}

func (s *keySource) close() {
	s.stop()
	<-s.stopped
}

func (s *keySource) follow(ctx context.Context, every time.Duration) {
	defer close(s.stopped)
	for {
		wait := every
		if !s.update(ctx) {
			wait = min(every, retryEvery)
		}
		due := time.After(wait)
		if retry.Sleep(ctx, fetchPause) != nil {
			return
		}
		select {
		case <-due:
		case <-s.wanted:
		case <-ctx.Done():
			return
		}
	}
}

// update fetches the keys, and reports whether that worked. It logs an outage once.
func (s *keySource) update(ctx context.Context) bool {
	s.mu.Lock()
	done := s.fetched
	s.fetched = make(chan struct{})
	select {
	case <-s.wanted: // This fetch serves whoever has asked so far.
	default:
	}
	s.mu.Unlock()
	defer close(done)

	old := s.now.Load()
	keys, err := s.fetch(ctx)
	if err != nil {
		if keys = old.keys; !old.failed && ctx.Err() == nil {
			s.log.Warn("cannot fetch the OAuth issuer's keys; those already known still serve", "known", len(keys), "error", err)
		}
	} else if old.failed {
		s.log.Info("fetched the OAuth issuer's keys again", "keys", len(keys))
	}
	s.now.Store(&keySet{keys: keys, failed: err != nil})
	return err == nil
}

// refresh returns the outcome of a fetch that begins after the call. If there is none
// in time, it returns the known keys as a failure.
func (s *keySource) refresh(ctx context.Context) *keySet {
	s.mu.Lock()
	done := s.fetched
	select {
	case s.wanted <- struct{}{}:
	default:
	}
	s.mu.Unlock()
	select {
	case <-done:
		return s.now.Load()
	case <-time.After(fetchPause + fetchTimeout):
	case <-s.stopped:
	case <-ctx.Done():
	}
	return &keySet{keys: s.now.Load().keys, failed: true}
}

func (s *keySource) fetch(ctx context.Context) ([]jose.JSONWebKey, error) {
	body, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, keySetBytesMax+1))
	if err != nil {
		return nil, err
	}
	return parseKeys(text)
}

func (s *keySource) open(ctx context.Context) (io.ReadCloser, error) {
	if s.address.Scheme == "file" {
		return os.Open(s.address.Path)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.address.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Close = true // Fetches are too rare to keep a connection for.
	res, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	if res.StatusCode != http.StatusOK {
		res.Body.Close()
		return nil, fmt.Errorf("the issuer answered with status %d; only 200 will do, and no redirect is followed", res.StatusCode)
	}
	return res.Body, nil
}

// parseKeys returns the public signing keys of a JSON Web Key Set. As RFC 7517 asks, it passes over the others.
func parseKeys(text []byte) (keys []jose.JSONWebKey, err error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	switch {
	case len(text) > keySetBytesMax:
		return nil, fmt.Errorf("the key set has over %d bytes", keySetBytesMax)
	case json.Unmarshal(text, &set) != nil:
		return nil, errors.New("it is not a JSON Web Key Set")
	case len(set.Keys) > keysMax:
		return nil, fmt.Errorf("the key set has %d keys, and may have %d", len(set.Keys), keysMax)
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || !key.Valid() || key.Use != "" && key.Use != "sig" {
			continue
		}
		if public, ok := key.Key.(*rsa.PublicKey); !ok || public.N.BitLen() >= rsaBitsMin {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("it has no public key for signatures: EC, Ed25519, or RSA of %d bits or more", rsaBitsMin)
	}
	return keys, nil
}
