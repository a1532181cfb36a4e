package apiclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"

	"connectrpc.com/connect"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/protoconv"
)

const (
	defaultPort     = "9080"
	dialTimeout     = 3 * time.Second
	keepAlivePeriod = 5 * time.Second
	redialPause     = 20 * time.Millisecond
	idleConnsMax    = 64
	// DefaultRetryFor outlasts an election and an ordinary restart.
	DefaultRetryFor = 30 * time.Second
)

// Config says where and how to connect.
type Config struct {
	// Addresses is a comma-separated list of URLs or HOST[:PORT].
	Addresses      string
	User, Password string
	// Token, if set, gives the OAuth bearer token for each request.
	Token func(context.Context) (string, error)
	// TLS is used for https addresses. If it is set, an address without a scheme is https.
	TLS *tls.Config
	// RetryFor is how long Retry keeps trying. Zero means DefaultRetryFor.
	RetryFor time.Duration
	// StartBy is until when a server that has never answered may still be starting, and is waited for.
	StartBy time.Time
	// HealthTimeout, if set, is how long a call waits for a server's next bytes before it checks
	// that server's health, and how long each check may take. The call fails if one times out.
	HealthTimeout time.Duration
}

// Conn is a pool of connections. It is safe for concurrent use.
type Conn struct {
	config    Config
	servers   []*url.URL
	current   atomic.Uint32 // modulo len(servers)
	reached   atomic.Bool   // a server has answered at least once
	transport *http.Transport
	records   oncelogv1connect.RecordServiceClient
	sessions  chan *oncelogv1.Session // the idle ones
	leaders   leaders
	closed    context.Context
	close     context.CancelFunc
}

// New checks config and returns a Conn, which connects on first use.
func New(config Config) (*Conn, error) {
	if config.User != "" && config.Token != nil {
		return nil, fault.New(fault.InvalidRequest, "log in with a password or with a token, not both")
	}
	if config.RetryFor == 0 {
		config.RetryFor = DefaultRetryFor
	}
	dialer := &net.Dialer{
		Timeout:         dialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: keepAlivePeriod, Interval: keepAlivePeriod, Count: 3},
	}
	c := &Conn{config: config, transport: &http.Transport{
		DialContext:         dialer.DialContext,
		TLSClientConfig:     config.TLS.Clone(),
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: idleConnsMax,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
		ReadBufferSize:      32 << 10,
		WriteBufferSize:     32 << 10,
	}}
	for address := range strings.SplitSeq(config.Addresses, ",") {
		server, err := parseAddress(strings.TrimSpace(address), config.TLS != nil)
		if err != nil {
			return nil, err
		}
		c.servers = append(c.servers, server)
	}
	c.leaders.servers = make([]serverState, len(c.servers))
	c.closed, c.close = context.WithCancel(context.Background())
	c.records, c.sessions = Stub(c, oncelogv1connect.NewRecordServiceClient), make(chan *oncelogv1.Session, idleSessionsMax)
	return c, nil
}

func parseAddress(address string, secure bool) (*url.URL, error) {
	text, bare := address, !strings.Contains(address, "://")
	if bare && secure {
		text = "https://" + address
	} else if bare {
		text = "http://" + address
	}
	u, err := url.Parse(text)
	if strings.Contains(address, "@") {
		return nil, fault.New(fault.InvalidRequest, "a server address cannot hold a user or a password: give them separately")
	}
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, fault.New(fault.InvalidRequest, "%q is not a server address: write it like http://127.0.0.1:9080", address)
	}
	if bare && u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), defaultPort)
	}
	u.Path = strings.TrimSuffix(u.Path, "/")
	return u, nil
}

// Close ends the calls under way and fails later ones.
func (c *Conn) Close() {
	c.close()
	c.transport.CloseIdleConnections()
}

// Stub returns a generated client that uses c:
//
//	topics := apiclient.Stub(conn, oncelogv1connect.NewTopicServiceClient)
//
// Its calls are sent at most once. Wrap those that are safe to repeat in Retry or Call.
func Stub[T any](c *Conn, newClient func(connect.HTTPClient, string, ...connect.ClientOption) T) T {
	return newClient(c, "http://oncelog",
		connect.WithInterceptors(interceptor{c}),
		connect.WithCodec(protoconv.Codec{}),
		connect.WithReadMaxBytes(protoconv.MessageBytesMax),
		connect.WithAcceptCompression("gzip", nil, nil))
}

// Do sends a request to the current server, whatever host its URL names. If that
// server cannot be reached, so that nothing was sent, it tries each of the others.
func (c *Conn) Do(req *http.Request) (*http.Response, error) {
	if c.config.Token != nil {
		token, err := c.config.Token(req.Context())
		if err != nil {
			return nil, fault.New(fault.Unauthenticated, "cannot get a token: %v", err)
		}
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+token)
	}
	way, _ := req.Context().Value(routeKey{}).(*route)
	for tried := 1; ; tried++ {
		turn := c.current.Load()
		index := int(turn % uint32(len(c.servers)))
		chosen := way != nil && way.wanted != anyServer
		if chosen {
			index = way.wanted
		}
		if way != nil {
			way.used = index
		}
		server := c.servers[index]
		res, err := c.roundTrip(req, index)
		if err == nil {
			c.reached.Store(true)
			return res, nil
		}
		if req.Context().Err() != nil {
			return nil, err
		}
		if !chosen {
			c.current.CompareAndSwap(turn, turn+1)
		}
		if op, ok := errors.AsType[*net.OpError](err); (!ok || op.Op != "dial") && !errors.Is(err, errNotSent) {
			return nil, fault.New(fault.Closed, "no answer from %s: %v", server, err)
		}
		starting := !c.reached.Load() && time.Now().Before(c.config.StartBy)
		if chosen || tried >= len(c.servers) && !starting || req.GetBody == nil {
			return nil, fault.New(fault.Closed, "cannot reach oncelog at %s (is `oncelog serve` running there?): %v", server, err)
		}
		if tried%len(c.servers) == 0 {
			if err := retry.Sleep(req.Context(), redialPause); err != nil {
				return nil, err
			}
		}
		req = req.Clone(req.Context())
		if req.Body, err = req.GetBody(); err != nil {
			return nil, fmt.Errorf("rewind the request for the next server: %w", err)
		}
	}
}

func (c *Conn) addressed(req *http.Request, server *url.URL) *http.Request {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, req.Host = server.Scheme, server.Host, server.Host
	req.URL.Path, req.URL.RawPath = server.Path+req.URL.Path, server.EscapedPath()+req.URL.EscapedPath()
	if c.config.User != "" {
		req.SetBasicAuth(c.config.User, c.config.Password)
	}
	return req
}

// Reached reports whether any server has answered yet.
func (c *Conn) Reached() bool { return c.reached.Load() }
