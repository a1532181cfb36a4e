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

// Gate checks one node's logins. Its methods may run concurrently.
type Gate struct {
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

// NewGate returns a gate that finds users, or nil, by name.
func NewGate(find func(name string) *User, log *slog.Logger) *Gate {
	return &Gate{
		find: find, log: log, warnings: rate.NewLimiter(1, 10), secret: []byte(rand.Text()),
		hashing: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2-1, 1)), // A server has two more processors than cores.
		debts:   map[origin]time.Time{}, proofs: map[string]proof{}, sessions: map[sessionKey]session{},
	}
}

// Failures returns how many logins have been refused.
func (g *Gate) Failures() int64 { return g.failures.Load() }

// credential returns what a SCRAM exchange runs against. For an unknown user it is
// a decoy that no password matches, with a salt that is the same each time.
func (g *Gate) credential(name string, m Mechanism) Credential {
	if u := g.find(name); u != nil {
		if c, ok := u.Credentials[m]; ok {
			return c
		}
	}
	key := m.mac(g.secret, "key "+name)
	return Credential{Salt: m.mac(g.secret, "salt "+name)[:saltBytes], Iterations: iterations, StoredKey: key, ServerKey: key}
}

// Attempt gives the verdict on a login from host whose proof the caller has found right or
// wrong. After too many failures even a right one is refused. A refusal takes FailureDelay.
func (g *Gate) Attempt(ctx context.Context, host, name string, right bool) error {
	return g.finish(ctx, time.Now(), host, name, g.judge(host, name, right))
}

// judge counts a failure before the next attempt can be let through.
func (g *Gate) judge(host, name string, right bool) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.barred(host, name) {
		return errTooMany
	}
	if right {
		return nil
	}
	g.charge(host, name)
	return errWrong
}

// Password checks a password that was sent as it is, and returns its user.
func (g *Gate) Password(ctx context.Context, host, name, password string) (*User, error) {
	began, u := time.Now(), g.find(name)
	if err := g.checkPassword(ctx, host, name, password, u); err != nil {
		return nil, g.finish(ctx, began, host, name, err)
	}
	return u, nil
}

func (g *Gate) checkPassword(ctx context.Context, host, name, password string, u *User) error {
	// HMAC pads its key with zeros, so such a password would pass for a shorter one.
	if len(password) > PasswordBytesMax || strings.ContainsRune(password, 0) {
		return g.judge(host, name, false)
	}
	mac := SHA256.mac(g.secret, password)
	if decided, err := g.checkProof(host, name, mac, u); decided {
		return err
	}
	select {
	case g.hashing <- struct{}{}:
		defer func() { <-g.hashing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Whoever went before may have proved the password, or used up the address's attempts.
	if decided, err := g.checkProof(host, name, mac, u); decided {
		return err
	}
	m, want := SHA256, g.credential(name, SHA256)
	if u != nil {
		m, want = u.plain()
	}
	got, err := m.derive(password, want.Salt, want.Iterations)
	if err := g.judge(host, name, err == nil && u != nil && hmac.Equal(got.StoredKey, want.StoredKey)); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.proofs) >= trackedMax {
		clear(g.proofs)
	}
	g.proofs[name] = proof{u.Stamp(), mac}
	return nil
}

// checkProof decides without hashing if the address is barred or the right password is known.
func (g *Gate) checkProof(host, name string, mac []byte, u *User) (decided bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch known, ok := g.proofs[name]; {
	case g.barred(host, name):
		return true, errTooMany
	case !ok || !u.HasStamp(known.stamp):
		return false, nil
	case hmac.Equal(known.mac, mac):
		return true, nil
	}
	g.charge(host, name)
	return true, errWrong
}

func (g *Gate) finish(ctx context.Context, began time.Time, host, name string, err error) error {
	if err == nil {
		return nil
	}
	g.failures.Add(1)
	if g.warnings.Allow() {
		// A name that is nobody's may be a password typed in the wrong place.
		if g.find(name) == nil {
			name = "(unknown)"
		}
		g.log.Warn("refused a login", "user", name, "client", host)
	}
	select {
	case <-time.After(FailureDelay - time.Since(began)):
	case <-ctx.Done():
	}
	return err
}

// origins takes an IPv6 network for one address, since one machine may have all of it.
func origins(host, name string) (user, address origin) {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
		host = netip.PrefixFrom(ip, 64).Masked().String()
	}
	return origin{host, ":" + name[:min(len(name), NameBytesMax+1)]}, origin{address: host}
}

func (g *Gate) barred(host, name string) bool {
	if len(g.debts) == 0 {
		return false
	}
	user, address := origins(host, name)
	return time.Until(g.debts[user]) > (userBurst-1)*userInterval || time.Until(g.debts[address]) > (addressBurst-1)*addressInterval
}

func (g *Gate) charge(host, name string) {
	now := time.Now()
	if now.Sub(g.swept) > userInterval {
		g.swept = now
		maps.DeleteFunc(g.debts, func(_ origin, until time.Time) bool { return until.Before(now) })
	}
	user, address := origins(host, name)
	for o, interval := range map[origin]time.Duration{user: userInterval, address: addressInterval} {
		until, tracked := g.debts[o]
		if tracked || len(g.debts) < trackedMax {
			g.debts[o] = now.Add(max(until.Sub(now), 0) + interval)
		}
	}
}
