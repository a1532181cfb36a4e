package client

import "time"

// WithHealthTimeout lets a test find a silent node sooner.
func WithHealthTimeout(d time.Duration) Option { return func(o *options) { o.HealthTimeout = d } }
