/* Collectives whose every element is checked, below and above the size at which UCX uses RDMA. */
#include "check.h"
#include <mpi.h>

enum { RANKS = 4, LARGEST = 20000 };

static int mine[RANKS * LARGEST], result[RANKS * LARGEST];

static int element(int rank, int index)
{
	return rank * 1000003 + index * 7;
}

static void check_collectives(int rank, int count)
{
	for (int i = 0; i < RANKS * count; i++)
		mine[i] = element(rank, i);

	MPI_Allreduce(mine, result, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		CHECK(result[i] == element(0, i) + element(1, i) + element(2, i) + element(3, i));

	MPI_Alltoall(mine, count, MPI_INT, result, count, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < RANKS * count; i++)
		CHECK(result[i] == element(i / count, rank * count + i % count));

	MPI_Allgather(mine, count, MPI_INT, result, count, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < RANKS * count; i++)
		CHECK(result[i] == element(i / count, i % count));

	MPI_Bcast(mine, count, MPI_INT, 2, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		CHECK(mine[i] == element(2, i));
}

int main(int argc, char **argv)
{
	int rank, size;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	CHECK(size == RANKS);
	check_collectives(rank, 3);
	check_collectives(rank, LARGEST);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks agree\n", size);
	MPI_Finalize();
}
