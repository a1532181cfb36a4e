package budget

import "testing"

func TestOneBodyOverdrawsAndSmallOnesKeepAQuarter(t *testing.T) {
	const mib = 1 << 20
	b := New(4 * mib)
	first, over, late, small := b.Body(), b.Body(), b.Body(), b.Body()
	if first.Grow(3*mib) != nil || over.Grow(5*mib) != nil || over.Grow(mib) != nil {
		t.Fatal("a body within the budget, or the first past it, had to wait")
	}
	freed := late.Grow(mib)
	if freed == nil || !b.Contended() {
		t.Fatal("a second body went past three quarters of the budget")
	}
	if small.Grow(smallBodyBytes) != nil {
		t.Fatal("a small body waited behind large ones")
	}
	first.Release()
	select {
	case <-freed:
	default:
		t.Fatal("a release woke no one")
	}
	if late.Grow(mib) != nil || b.Contended() || b.Used() != 7*mib+smallBodyBytes {
		t.Fatalf("after a release, %d bytes are used and contended is %v", b.Used(), b.Contended())
	}
	for _, body := range []*Body{first, over, late, small} {
		body.Release()
	}
	if b.Used() != 0 || !b.sem.TryAcquire(4*mib) {
		t.Fatalf("%d bytes stay used, or the whole budget cannot be taken", b.Used())
	}
}
