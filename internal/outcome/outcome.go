// Package outcome holds the result of work that is under way, for the library's
// asynchronous appends and the client's.
package outcome

import "context"

// Of is a value or an error that is set once and may be waited for many times.
type Of[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// New returns an outcome that is not known yet.
func New[T any]() *Of[T] { return &Of[T]{done: make(chan struct{})} }

// Set makes the outcome known. Call it once.
func (o *Of[T]) Set(value T, err error) {
	o.value, o.err = value, err
	close(o.done)
}

// Done is closed once the outcome is known.
func (o *Of[T]) Done() <-chan struct{} { return o.done }

// Wait returns the outcome, or ctx's error if that ends first.
func (o *Of[T]) Wait(ctx context.Context) (value T, err error) {
	select {
	case <-o.done:
	case <-ctx.Done():
	}
	select {
	case <-o.done: // An outcome that is known wins over a context that has ended.
		return o.value, o.err
	default:
		return value, context.Cause(ctx)
	}
}
