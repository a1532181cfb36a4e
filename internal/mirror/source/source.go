package source

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/mirror/clientconfig"
)

// BrokersMax bounds the addresses that a mirror starts from.
const BrokersMax = 100

// Options returns what a franz-go client needs to reach the source. client holds a Kafka client's properties.
func Options(brokers []string, client map[string]string) ([]kgo.Opt, error) {
	if len(brokers) == 0 || len(brokers) > BrokersMax {
		return nil, fault.New(fault.InvalidRequest, "a mirror needs from 1 to %d addresses of its source, each HOST:PORT", BrokersMax)
	}
	for i, address := range brokers {
		host, port, _ := net.SplitHostPort(address)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" || len(host) > 255 || strings.ContainsAny(host, "/@ ") {
			// It is not quoted, since a URL may have a password in it.
			return nil, fault.New(fault.InvalidRequest, "address %d of the source is not HOST:PORT, such as kafka-1:9092", i+1)
		}
	}
	c, err := clientconfig.New(client)
	if err != nil {
		return nil, err
	}
	opts := []kgo.Opt{kgo.SeedBrokers(brokers...), kgo.ClientID(c.ClientID), kgo.DisableClientMetrics()}
	if c.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(c.TLS))
	}
	if c.Login != nil {
		opts = append(opts, kgo.SASL(mechanismOf(c.Login)))
	}
	return opts, nil
}

// Source is a connection to a cluster. It is safe for concurrent use.
type Source struct {
	client *kgo.Client
	// aclsDenied is when the source last refused to list its ACLs, or nil.
	aclsDenied atomic.Pointer[time.Time]
}

// Open checks a mirror's definition. It connects only when it is first asked something.
func Open(brokers []string, client map[string]string, more ...kgo.Opt) (*Source, error) {
	opts, err := Options(brokers, client)
	if err != nil {
		return nil, err
	}
	// A source that is down is reported within seconds. Callers do their own retrying.
	opts = append(opts, kgo.RequestRetries(3), kgo.RetryTimeout(10*time.Second), kgo.MetadataMinAge(250*time.Millisecond))
	c, err := kgo.NewClient(append(opts, more...)...)
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "the source's client: %v", err)
	}
	return &Source{client: c}, nil
}

// Client returns the franz-go client, which s owns.
func (s *Source) Client() *kgo.Client { return s.client }

// Close ends the connections.
func (s *Source) Close() { s.client.Close() }

// Explain gives an error of franz-go a code and a plain message. It returns nil for nil.
func Explain(err error) error {
	if _, ours := errors.AsType[*fault.Error](err); ours || err == nil {
		return err
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fault.New(fault.SourceRefused, "the source refused the login; check the user, the password and sasl.mechanism")
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fault.New(fault.SourceRefused, "the source does not offer this sasl.mechanism at this address")
	case untrusted:
		return fault.New(fault.SourceRefused, "the source's certificate is not accepted; check the truststore and the address: %v", err)
	case denied(err):
		return fault.New(fault.SourceRefused, "the source's user lacks a right: %v", err)
	case notTLS, hungUp, errors.Is(err, io.EOF):
		return fault.New(fault.SourceUnavailable, "the source closed the connection; if it is running, check security.protocol: %v", err)
	case errors.Is(err, context.DeadlineExceeded):
		return fault.New(fault.SourceUnavailable, "the source did not answer in time")
	case errors.Is(err, context.Canceled):
		return err
	}
	return fault.New(fault.SourceUnavailable, "cannot read from the source: %v", err)
}

func denied(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed)
}

// offers reports whether the source has a kind of request.
func (s *Source) offers(ctx context.Context, key kmsg.Key) (bool, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "oncelog", "1"
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return false, Explain(err)
	}
	for _, api := range resp.ApiKeys {
		if api.ApiKey == key.Int16() {
			return true, nil
		}
	}
	return false, nil
}

// ask sends a request to each broker that it concerns, and visits the answers. It returns the first failure.
func ask[R kmsg.Response](ctx context.Context, s *Source, req kmsg.Request, visit func(R) error) (first error) {
	for _, shard := range s.client.RequestSharded(ctx, req) {
		err := shard.Err
		if err == nil {
			err = visit(shard.Resp.(R))
		}
		if first == nil {
			first = err
		}
	}
	return Explain(first)
}
