package oncelogtest

import (
	"maps"
	"testing"

	"github.com/oncelog/oncelog/server"
)

// Option adjusts the server's configuration.
type Option func(*server.Config)

// WithSettings adds node settings and topic defaults, by Kafka's names.
func WithSettings(values map[string]string) Option {
	return func(cfg *server.Config) { maps.Copy(cfg.Settings, values) }
}

// Start runs a server on free loopback ports and a temporary directory, and closes it
// when the test ends. It syncs as in production. It fails the test if it cannot start.
func Start(t testing.TB, opts ...Option) *server.Server {
	t.Helper()
	cfg := server.Config{Kafka: "127.0.0.1:0", HTTP: "127.0.0.1:0", Settings: map[string]string{}}
	for _, apply := range opts {
		apply(&cfg)
	}
	srv, err := server.Open(t.TempDir(), cfg)
	if err != nil {
		t.Fatalf("start oncelog: %v", err)
	}
	t.Cleanup(func() {
		if err := srv.Close(); err != nil {
			t.Errorf("close oncelog: %v", err)
		}
	})
	return srv
}
