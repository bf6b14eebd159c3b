#pragma once

enum standin_driver { STANDIN_NONE, STANDIN_ENA, STANDIN_GVE };

void standin_become(enum standin_driver driver, int mtu);
void standin_hang(void);
