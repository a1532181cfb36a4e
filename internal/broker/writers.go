package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// AcquireWriter makes the request's token the only one that may append to a partition.
func (b *partitionOps) AcquireWriter(ctx context.Context, p Partition, req *partition.WriterRequest) (*partition.Ends, error) {
	return ask(ctx, b.core, acl.Write, p, partition.AcquireWriter, req)
}

// AcquireOwnWriter is AcquireWriter for a holder inside this process. It needs no renewal,
// and ends with the process.
func (b *partitionOps) AcquireOwnWriter(ctx context.Context, p Partition, owner string, takeOver bool) (token uint64, err error) {
	req := &partition.WriterRequest{Token: node.NewToken(), Owner: owner, Process: b.node.Process(), TakeOver: takeOver}
	_, err = b.AcquireWriter(ctx, p, req)
	return req.Token, err
}

// RenewWriter restarts a writer's lease, or fails with fault.WriterFenced.
func (b *partitionOps) RenewWriter(ctx context.Context, p Partition, token uint64) error {
	_, err := ask(ctx, b.core, acl.Write, p, partition.RenewWriter, &partition.WriterToken{Token: token})
	return err
}

// ReleaseWriter lets everyone append again, if token still holds the partition.
func (b *partitionOps) ReleaseWriter(ctx context.Context, p Partition, token uint64) error {
	_, err := ask(ctx, b.core, acl.Write, p, partition.ReleaseWriter, &partition.WriterToken{Token: token})
	return err
}
