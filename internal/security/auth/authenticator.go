package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"log/slog"
	"maps"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/base/fault"
)

const (
	// FailureDelay is the least time that a refused login takes.
	FailureDelay = 250 * time.Millisecond
	// One address may fail so often as one user, and so often in all, before its attempts
	// are refused unchecked. Other addresses are not affected, so nobody can lock a user out.
	userBurst, userInterval       = 10, time.Second
	addressBurst, addressInterval = 100, 50 * time.Millisecond
	// trackedMax bounds the addresses and names whose failures are counted.
	trackedMax = 100_000
)

var (
	errWrong   = fault.New(fault.Unauthenticated, "wrong user name or password")
	errTooMany = fault.New(fault.Unauthenticated, "too many failed logins from this address; check the password, and try again in a few seconds")
)

// origin is what failures are counted by. The name is empty for the address as a whole.
type origin struct{ address, name string }

// proof remembers a password that was right, so that HTTP need not hash it for each request.
type proof struct {
	stamp string
	mac   []byte
}

// Authenticator checks one node's logins. Its methods may run concurrently.
type Authenticator struct {
	find     func(name string) *User
	log      *slog.Logger
	warnings *rate.Limiter
	secret   []byte        // for proofs and decoys; it never leaves the process
	hashing  chan struct{} // keeps logins from taking every processor
	failures atomic.Int64

	mu       sync.Mutex
	debts    map[origin]time.Time // when each one's failures will have been worked off
	swept    time.Time
	proofs   map[string]proof
	sessions map[sessionKey]session
}

// NewAuthenticator returns an authenticator that finds users, or nil, by name.
func NewAuthenticator(find func(name string) *User, log *slog.Logger) *Authenticator {
	return &Authenticator{
		find: find, log: log, warnings: rate.NewLimiter(1, 10), secret: []byte(rand.Text()),
		hashing: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2-1, 1)), // A server has two more processors than cores.
		debts:   map[origin]time.Time{}, proofs: map[string]proof{}, sessions: map[sessionKey]session{},
	}
}

// Failures returns how many logins have been refused.
func (a *Authenticator) Failures() int64 { return a.failures.Load() }

// credential returns what a SCRAM exchange runs against. For an unknown user it is
// a decoy that no password matches, with a salt that is the same each time.
func (a *Authenticator) credential(name string, m Mechanism) Credential {
	if u := a.find(name); u != nil {
		if c, ok := u.Credentials[m]; ok {
			return c
		}
	}
	key := m.mac(a.secret, "key "+name)
	return Credential{Salt: m.mac(a.secret, "salt "+name)[:saltBytes], Iterations: iterations, StoredKey: key, ServerKey: key}
}

// Attempt gives the verdict on a login from host whose proof the caller has found right or
// wrong. After too many failures even a right one is refused. A refusal takes FailureDelay.
func (a *Authenticator) Attempt(ctx context.Context, host, name string, right bool) error {
	return a.finish(ctx, time.Now(), host, name, a.judge(host, name, right))
}

// judge counts a failure before the next attempt can be let through.
func (a *Authenticator) judge(host, name string, right bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.barred(host, name) {
		return errTooMany
	}
	if right {
		return nil
	}
	a.charge(host, name)
	return errWrong
}

// Password checks a password that was sent as it is, and returns its user.
func (a *Authenticator) Password(ctx context.Context, host, name, password string) (*User, error) {
	began, u := time.Now(), a.find(name)
	if err := a.checkPassword(ctx, host, name, password, u); err != nil {
		return nil, a.finish(ctx, began, host, name, err)
	}
	return u, nil
}

func (a *Authenticator) checkPassword(ctx context.Context, host, name, password string, u *User) error {
	// HMAC pads its key with zeros, so such a password would pass for a shorter one.
	if len(password) > PasswordBytesMax || strings.ContainsRune(password, 0) {
		return a.judge(host, name, false)
	}
	mac := SHA256.mac(a.secret, password)
	if decided, err := a.checkProof(host, name, mac, u); decided {
		return err
	}
	select {
	case a.hashing <- struct{}{}:
		defer func() { <-a.hashing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Whoever went before may have proved the password, or used up the address's attempts.
	if decided, err := a.checkProof(host, name, mac, u); decided {
		return err
	}
	m, want := SHA256, a.credential(name, SHA256)
	if u != nil {
		m, want = u.plain()
	}
	got, err := m.derive(password, want.Salt, want.Iterations)
	if err := a.judge(host, name, err == nil && u != nil && hmac.Equal(got.StoredKey, want.StoredKey)); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.proofs) >= trackedMax {
		clear(a.proofs)
	}
	a.proofs[name] = proof{u.Stamp(), mac}
	return nil
}

// checkProof decides without hashing if the address is barred or the right password is known.
func (a *Authenticator) checkProof(host, name string, mac []byte, u *User) (decided bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch known, ok := a.proofs[name]; {
	case a.barred(host, name):
		return true, errTooMany
	case !ok || !u.HasStamp(known.stamp):
		return false, nil
	case hmac.Equal(known.mac, mac):
		return true, nil
	}
	a.charge(host, name)
	return true, errWrong
}

func (a *Authenticator) finish(ctx context.Context, began time.Time, host, name string, err error) error {
	if err == nil {
		return nil
	}
	// A name that is nobody's may be a password typed in the wrong place.
	if !a.HasUser(name) {
		name = "(unknown)"
	}
	a.refused(ctx, began, "user", name, "client", host)
	return err
}

// HasUser reports whether a user with a password has this name.
func (a *Authenticator) HasUser(name string) bool { return a.find(name) != nil }

// Refuse counts, logs and slows the refusal of a token or a certificate, and returns err, which may be nil.
// Neither can be guessed, so the address is not barred.
func (a *Authenticator) Refuse(ctx context.Context, host string, err error) error {
	if err != nil {
		a.refused(ctx, time.Now(), "reason", err, "client", host)
	}
	return err
}

func (a *Authenticator) refused(ctx context.Context, began time.Time, details ...any) {
	a.failures.Add(1)
	if a.warnings.Allow() {
		a.log.Warn("refused a login", details...)
	}
	select {
	case <-time.After(FailureDelay - time.Since(began)):
	case <-ctx.Done():
	}
}

// origins takes an IPv6 network for one address, since one machine may have all of it.
func origins(host, name string) (user, address origin) {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
		host = netip.PrefixFrom(ip, 64).Masked().String()
	}
	return origin{host, ":" + name[:min(len(name), NameBytesMax+1)]}, origin{address: host}
}

func (a *Authenticator) barred(host, name string) bool {
	if len(a.debts) == 0 {
		return false
	}
	user, address := origins(host, name)
	return time.Until(a.debts[user]) > (userBurst-1)*userInterval || time.Until(a.debts[address]) > (addressBurst-1)*addressInterval
}

func (a *Authenticator) charge(host, name string) {
	now := time.Now()
	if now.Sub(a.swept) > userInterval {
		a.swept = now
		maps.DeleteFunc(a.debts, func(_ origin, until time.Time) bool { return until.Before(now) })
	}
	user, address := origins(host, name)
	for o, interval := range map[origin]time.Duration{user: userInterval, address: addressInterval} {
		until, tracked := a.debts[o]
		if tracked || len(a.debts) < trackedMax {
			a.debts[o] = now.Add(max(until.Sub(now), 0) + interval)
		}
	}
}
